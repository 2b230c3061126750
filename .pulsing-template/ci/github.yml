# Forge checks each pull request, releases what is merged, and watches what was released.
# Make `gate` a required check, and have a code owner review changes to this file.
name: [[ ("Forge" if folder == "." else "Forge " ~ folder) | tojson ]]

on:
  pull_request:
  push:
    branches: [[ [branch] | tojson ]]
  schedule:
    - cron: "17 * * * *"
  workflow_dispatch:

permissions:
  contents: read

env:
  FORGE_SOURCE_URL: [[ source | tojson ]]
  FORGE_CACHE_DIR: /tmp/forge-cache

[% macro prepare() %]
      - uses: actions/setup-python@v7
        with:
          python-version: "3.15"
      # Before the checkout, so that nothing in a change can stand in for the controller.
      - name: Install Forge
        working-directory: ${{ runner.temp }}
        run: |
          python -I -m venv "$RUNNER_TEMP/forge"
          "$RUNNER_TEMP/forge/bin/python" -I -m pip install --quiet "$FORGE_SOURCE_URL" "$FORGE_SOURCE_URL#subdirectory=evolution"
          echo "$RUNNER_TEMP/forge/bin" >> "$GITHUB_PATH"
      # Ubuntu withholds the user namespaces that bubblewrap needs.
      - name: Install the sandbox
        run: |
          sudo apt-get update -qq && sudo apt-get install -y -qq bubblewrap
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
[%- endmacro %]
[% macro cache() %]
      - uses: actions/cache/restore@v6
        with:
          path: ${{ env.FORGE_CACHE_DIR }}
          key: forge-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: forge-
[%- endmacro %]
[% macro keep() %]
      - uses: actions/cache/save@v6
        if: always()
        with:
          path: ${{ env.FORGE_CACHE_DIR }}
          key: forge-${{ github.run_id }}-${{ github.run_attempt }}
[%- endmacro %]
[% macro place() %]
        working-directory: [[ folder | tojson ]]
        env:
          FORGE_ACTOR: github-actions
[% for name in keys %]
          [[ name ]]: ${{ secrets.[[ name ]] }}
[% endfor %]
[% endmacro %]
jobs:
  gate:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      pull-requests: write
    steps:
[[ prepare() ]]
      # The change merged into its base, whose tip is then the first parent.
      - uses: actions/checkout@v7
        with:
          fetch-depth: 2
          submodules: recursive
[[ cache() ]]
      - name: Gate
        run: >-
          forge gate --base HEAD^1 --markdown "$RUNNER_TEMP/report/summary.md"
          --junit "$RUNNER_TEMP/report/junit.xml" --html "$RUNNER_TEMP/report/report.html"
[[ place().rstrip() ]]
[[ keep() ]]
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: forge-report
          path: ${{ runner.temp }}/report
      - name: Comment
        if: always() && github.event.pull_request.head.repo.full_name == github.repository
        continue-on-error: true
        working-directory: ${{ runner.temp }}
        env:
          GH_TOKEN: ${{ github.token }}
          PULL_REQUEST: ${{ github.event.pull_request.html_url }}
        run: |
          if ! grep -qx "No target changed." report/summary.md; then
            gh pr comment "$PULL_REQUEST" --body-file report/summary.md --edit-last --create-if-none
          fi

  release:
    if: github.event_name == 'push' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-24.04
    concurrency: [[ ("forge-release-" ~ folder) | tojson ]]
    permissions:
      contents: write
    steps:
[[ prepare() ]]
      - uses: actions/checkout@v7
        with:
          ref: [[ branch | tojson ]]
          fetch-depth: 0
          submodules: recursive
[[ cache() ]]
      # Add the credentials of any publish, observations or artifacts URL here and under Observe.
      - name: Release
        run: forge release
[[ place().rstrip() ]]
[[ keep() ]]

  observe:
    if: github.event_name == 'schedule'
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
[[ prepare() ]]
      - uses: actions/checkout@v7
      - name: Observe
        run: forge pull && forge observe
[[ place().rstrip() ]]
