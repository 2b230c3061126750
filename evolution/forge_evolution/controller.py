"""The controller's verbs as a typed Python API."""

from forge_evolution import (
    audit,
    candidates,
    evaluation,
    exports,
    observation,
    onboarding,
    promotion,
    releasing,
    rollback,
    sharing,
    status,
    targets,
)
from forge_evolution.context import Context
from forge_evolution.evolving import evolve, splitting
from forge_evolution.gate import check
from forge_evolution.promptfoo import importer


class Controller(Context):
    """`Controller(folder)` opens the workspace at or above `folder`. Every verb raises ForgeError when it refuses."""

    init = targets.init
    add_target = onboarding.add_target
    import_promptfoo = importer.import_promptfoo
    status = status.status
    export = exports.export

    create_candidate = candidates.create_candidate
    candidate = candidates.candidate
    diff = candidates.diff
    archive = candidates.archive
    candidates = candidates.candidates

    evaluate = evaluation.evaluate
    report = evaluation.report
    evolve = evolve.evolve
    split = splitting.split

    review = promotion.review
    approve = promotion.approve
    deny = promotion.deny
    promote = promotion.promote
    rollback = rollback.rollback

    push = sharing.push
    pull = sharing.pull
    gate = check.gate
    release = releasing.release
    publish = exports.publish
    observe = observation.observe

    log = audit.log
    verify = audit.verify
