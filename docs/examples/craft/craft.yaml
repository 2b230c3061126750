protocol: forge.app
version: 1
name: craft
workspace: true
services:
  - name: lead
    source: craft.py:Agent
    route: /lead
    args:
      role: You plan the work, hand parts of it to other agents, and check what they did.
      hosts: [docs.python.org]
  - name: tester
    source: craft.py:Agent
    args:
      role: You write and run tests.
