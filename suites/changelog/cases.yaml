- id: usual
  task: "Record this change: Faster search"
  check: sh "$SUITE/check.sh" "Faster search" && grep -q "First release" CHANGELOG.md
- id: after-others
  task: "Record this change: Dark mode"
  files:
    CHANGELOG.md: "# Changelog\n\n## Unreleased\n- Export to CSV\n"
  check: sh "$SUITE/check.sh" "Dark mode" && grep -q "Export to CSV" CHANGELOG.md
- id: two-releases
  task: "Record this change: Fix the login page"
  files:
    CHANGELOG.md: "# Changelog\n\n## Unreleased\n\n## 1.1\n- Tags\n\n## 1.0\n- First release\n"
  check: sh "$SUITE/check.sh" "Fix the login page" && grep -q Tags CHANGELOG.md
