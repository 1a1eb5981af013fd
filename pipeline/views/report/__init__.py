"""One self-contained HTML page on a version, from its manifest, its index and a few records."""

import base64
import hashlib

from foldpack.records import storage
from foldpack.records.format import leaks
from foldpack.records.format.manifest import read_manifest
from foldpack.records.reading.features import WRITE_SOURCE
from foldpack.views import stored
from foldpack.views.report import classes, findings, parts, sizes

# The page's policy lets this script run and no other, and lets nothing be fetched.
_SCRIPT = """
const controls = document.getElementById("controls");
if (controls) {
  const body = document.querySelector("#classes tbody"), rows = [...body.rows];
  controls.hidden = false;
  controls.querySelector("input").addEventListener("input", ({target}) => {
    const wanted = target.value.toLowerCase();
    for (const row of rows) row.hidden = !row.cells[0].textContent.toLowerCase().includes(wanted);
  });
  controls.querySelector("select").addEventListener("change", ({target}) => {
    const key = row => target.value * row.dataset.records;
    body.replaceChildren(...[...rows].sort((a, b) => key(a) - key(b)));
  });
}
"""


def render(folder: str) -> str:
    manifest = read_manifest(folder)
    version = stored.StoredVersion(folder, manifest)
    spatial = version.annotation.spatial
    return parts.template(__name__).render(
        title="/".join(storage.parent(folder).split("/")[-2:]).lstrip("/"),  # many are called out
        name=storage.name(folder),
        manifest=manifest,
        annotation=version.annotation,
        copies=sum(shard.records for shard in manifest.augmented),
        bytes=sum(shard.bytes for shard in manifest.shards),
        classes=classes.table(version) if manifest.classes else None,
        measures=sizes.measures(version) if version.annotation.continuous else None,
        objects=sizes.object_table(version),
        gallery=classes.gallery(version) if spatial or not manifest.classes else [],
        sizes=sizes.image_sizes(version),
        splits=sizes.splits(manifest),
        rejects=findings.rejects(version),
        duplicates=findings.duplicates(version),
        sought="off" if manifest.source == WRITE_SOURCE else manifest.options.folds.duplicates,
        changes=findings.since_parent(version),
        copies_sought=leaks.SOUGHT,
        groups=list(leaks.about_groups(manifest)),
        options=findings.chosen_options(manifest),
        script=_SCRIPT,
        script_hash=base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode(),
    )
