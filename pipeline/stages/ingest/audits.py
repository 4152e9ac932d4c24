"""Audits a log, or a subset of one. Each shard's tally is cached, so a growing log pays only for its new shards."""

from functools import partial

from ....storage.keys import derived_key
from ....storage.manifest import Manifest
from ....storage.store import Store
from ....tasks.audits.audit import Audit
from ....tasks.audits.table import audits_of, judge_shards, tally_shard, with_findings
from ...engine.graph import Plan, Work
from .ledger import REVISION


def audited(manifests: list[Manifest], store: Store) -> Plan[list[Manifest]]:
    """With their audits' doubts."""
    works = [[_work(audit, manifest, store) for audit in audits_of(manifest)] for manifest in manifests]
    if not any(works):
        return manifests
    findings = iter((yield [work for own in works for work in own]))
    return [with_findings(m, [next(findings) for _ in own]) for m, own in zip(manifests, works, strict=True)]


def _work(audit: Audit, manifest: Manifest, store: Store) -> Work:
    parts, notes = manifest.parts(store), manifest.layout.notes
    keys = [derived_key("audit", REVISION, repr(audit), part.identity(audit.columns)) for part in parts]
    tallies = (Work(key, partial(tally_shard, audit, part), cache=store) for key, part in zip(keys, parts, strict=True))
    key = derived_key("audited", keys, notes["import"], notes.get("times"))
    return Work(key, partial(judge_shards, audit, parts), tuple(tallies), cache=store)
