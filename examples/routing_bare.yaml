production:
  messages:
    - role: system
      content: |
        You route support tickets to a team. Be careful, and read the whole ticket.
        billing: invoices, payments and refunds
        bugs: the product does not work
        account: logins, passwords and members
        sales: quotes, demos and prices for buyers
        Reply with one word.
    - {role: user, content: "Why is there an extra charge on my invoice?"}
    - {role: assistant, content: billing}
    - {role: user, content: "The app shows an error when I open a file."}
    - {role: assistant, content: bugs}
    - {role: user, content: "I need help to get back into my profile."}
    - {role: assistant, content: account}
    - {role: user, content: "We are interested in buying. Can we see a demo?"}
    - {role: assistant, content: sales}
    - {role: user, content: "{{ input }}"}

bare:
  messages:
    - role: system
      content: |
        You route support tickets to a team. Be careful, and read the whole ticket.
        Reply with one word: billing, bugs, account or sales.
    - {role: user, content: "Why is there an extra charge on my invoice?"}
    - {role: assistant, content: billing}
    - {role: user, content: "The app shows an error when I open a file."}
    - {role: assistant, content: bugs}
    - {role: user, content: "I need help to get back into my profile."}
    - {role: assistant, content: account}
    - {role: user, content: "We are interested in buying. Can we see a demo?"}
    - {role: assistant, content: sales}
    - {role: user, content: "{{ input }}"}
