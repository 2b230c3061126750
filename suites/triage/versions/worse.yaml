# Sorts a support ticket into one of five queues.
- role: system
  content: >-
    Sort the support ticket into a queue.
    Reply with exactly one word: payment, login, privacy, suggestion or error.
    If in doubt, reply error.

- role: user
  content: "Ticket: I was billed for a plan we no longer use.\nQueue:"
- role: assistant
  content: payment

- role: user
  content: "Ticket: The page freezes when I open a report.\nQueue:"
- role: assistant
  content: error

- role: user
  content: "Ticket: {{ text }}\nQueue:"
