- vars: {letter: Pay 12 by March}
  assert:
    - {type: equals, value: {due: "2025-03-01", total: 12}}
- vars: {letter: Pay 13 whenever}
  assert:
    - {type: is-json}
- vars: {letter: Pay 14 in a fence}
  assert:
    - {type: is-json}
- vars: {letter: Pay 15 in prose}
- vars: {letter: Pay a fortune}
- vars: {letter: Pay 16 on no real day}
- vars: {letter: Pay 17 with a bad reference}
- vars: {letter: Pay 18 as a pair}
