# A prompt in a text file, and tests in a spreadsheet.
description: Route support tickets
prompts:
  - file://prompts/triage.txt
providers:
  - openai:gpt-4o-mini
defaultTest:
  vars:
    queues: billing, cards, login, other
  assert:
    - type: not-icontains
      value: sorry
    - type: latency
      threshold: 60000
tests: file://tickets.csv
