# Passes if the entry stands once in the changelog, in the section Unreleased.
set -e
test "$(grep -cF -- "$1" CHANGELOG.md)" = 1
awk '/^## /{ inside = ($2 == "Unreleased") } inside' CHANGELOG.md | grep -qxF -- "- $1" || {
    echo "the entry is not under Unreleased"
    exit 1
}
