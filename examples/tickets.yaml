production:
  system: |
    You route support tickets. Reply with JSON only, with the keys "team" and "urgent".
    "team" is "billing", "bugs", "account" or "sales".
    "urgent" is true only if the customer cannot wait.
  user: |
    Subject: {{ subject }}
    {{ body }}
