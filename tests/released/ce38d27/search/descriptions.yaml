"found": |-
  Name the parity.
"mine": |-
  Answer.
