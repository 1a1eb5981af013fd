"""The pairs of copies that other tools find, at their defaults, in a folder of NUMBER.jpg."""

import json
import sys
from pathlib import Path

from cleanvision import Imagelab
from imagededup.methods import PHash


def main(folder):
    hashed = PHash(verbose=False).find_duplicates(folder, num_enc_workers=1, num_dist_workers=1)
    lab = Imagelab(data_path=folder)
    lab.find_issues({"near_duplicates": {}, "exact_duplicates": {}}, n_jobs=1, verbose=False)
    sets = [*lab.info["near_duplicates"]["sets"], *lab.info["exact_duplicates"]["sets"]]
    found = {
        "imagededup": [(one, other) for one, others in hashed.items() for other in others],
        "cleanvision": [(first, other) for first, *others in sets for other in others],
    }
    numbered = {tool: [[int(Path(f).stem) for f in p] for p in ps] for tool, ps in found.items()}
    print(f"\n{json.dumps(numbered)}")


if __name__ == "__main__":
    main(sys.argv[1])
