# Forge checks each merge request, releases what is merged, and watches what was released.
# Under Settings > CI/CD > Variables, add:
[% for name in keys %]
#   [[ name ]], masked
[% endfor %]
#   FORGE_PUSH_TOKEN, masked and protected: a project access token with the scope write_repository
# Add a pipeline schedule for observation, and have a code owner review changes to this file.

.forge:
  image: python:3.15
  variables:
    FORGE_SOURCE_URL: [[ source | tojson ]]
    FORGE_ACTOR: gitlab-ci
    FORGE_CACHE_DIR: $CI_PROJECT_DIR/.forge-cache
    GIT_DEPTH: "0"
    GIT_SUBMODULE_STRATEGY: recursive
  # GitLab keeps the caches of protected branches apart from those of others.
  cache:
    key: forge
    paths: [.forge-cache]
    when: always
  # A container cannot start bubblewrap. Forge's Landlock sandbox needs no package.
  before_script:
    # Installed from outside the checkout, so that nothing in a change can stand in for the controller.
    - cd / && python -I -m venv /opt/forge
    - /opt/forge/bin/python -I -m pip install --quiet "$FORGE_SOURCE_URL" "$FORGE_SOURCE_URL#subdirectory=evolution"
    - export PATH="/opt/forge/bin:$PATH"
    - cd "$CI_PROJECT_DIR"
    # A change must not bring its own replies, or a link where the reports go.
    - git rm -rqf --ignore-unmatch .forge-cache forge-report
    - [[ ("cd " ~ quoted_folder) | tojson ]]

forge-gate:
  extends: .forge
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    - >-
      forge gate --base "${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-$CI_MERGE_REQUEST_DIFF_BASE_SHA}"
      --markdown "$CI_PROJECT_DIR/forge-report/summary.md" --junit "$CI_PROJECT_DIR/forge-report/junit.xml"
      --html "$CI_PROJECT_DIR/forge-report/report.html"
  artifacts:
    when: always
    expose_as: Forge report
    paths: [forge-report/]
    reports:
      junit: forge-report/junit.xml

forge-release:
  extends: .forge
  resource_group: forge-release
  rules:
    - if: $CI_PIPELINE_SOURCE == "push" && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  script:
    - git remote set-url --push origin "https://forge:$FORGE_PUSH_TOKEN@$CI_SERVER_FQDN/$CI_PROJECT_PATH.git"
    - forge release

forge-observe:
  extends: .forge
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  script:
    - git remote set-url --push origin "https://forge:$FORGE_PUSH_TOKEN@$CI_SERVER_FQDN/$CI_PROJECT_PATH.git"
    - forge pull && forge observe
