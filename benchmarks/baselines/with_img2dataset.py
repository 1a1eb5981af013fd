"""img2dataset, writing TFRecords from local files at their own size and at quality 95.

It pins older libraries than foldpack's, so it runs in an environment of its own:
`pip install img2dataset 'tensorflow-cpu==2.16.*' tensorflow-io 'pyarrow<21'`.
"""

import csv
import json
import os
import sys
from pathlib import Path

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or importing it asks PyPI for news


def main(folder: Path, output: Path) -> None:
    from img2dataset import download

    output.mkdir()
    with (folder / "train.csv").open() as table:
        rows = list(csv.DictReader(table))
    lines = (f"{(folder / 'images' / row['image_id']).as_uri()},{row['label']}\n" for row in rows)
    (urls := output / "urls.csv").write_text("url,label\n" + "".join(lines))
    download(
        str(urls),
        input_format="csv",
        save_additional_columns=["label"],
        output_folder=str(output / "shards"),
        output_format="tfrecord",
        resize_mode="no",
        encode_quality=95,
        processes_count=2,
        thread_count=2,  # its default of 256 is for waiting on a network
        number_sample_per_shard=-(-len(rows) // 4),  # so that both processes stay busy
    )
    stats = (json.loads(file.read_text()) for file in output.glob("shards/*_stats.json"))
    if (written := sum(one["successes"] for one in stats)) != len(rows):
        raise SystemExit(f"img2dataset wrote {written} of {len(rows)} images")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
