"""The usual script for detection: COCO JSON, KFold, and one process that writes each record."""

import hashlib
import json
import sys
from collections import defaultdict
from pathlib import Path

import tensorflow as tf
from sklearn.model_selection import KFold


def floats(values):
    return tf.train.Feature(float_list=tf.train.FloatList(value=values))


def ints(values):
    return tf.train.Feature(int64_list=tf.train.Int64List(value=values))


def strings(values):
    return tf.train.Feature(bytes_list=tf.train.BytesList(value=values))


def example(folder, image, objects, names):
    pixels = tf.io.decode_jpeg((folder / "images" / image["file_name"]).read_bytes(), channels=3)
    data, (height, width) = tf.io.encode_jpeg(pixels, quality=95).numpy(), pixels.shape[:2]
    boxes, classes = [one["bbox"] for one in objects], [one["category_id"] for one in objects]
    features = {
        "image/encoded": strings([data]),
        "image/format": strings([b"jpeg"]),
        "image/filename": strings([image["file_name"].encode()]),
        "image/source_id": strings([b"%d" % image["id"]]),
        "image/key/sha256": strings([hashlib.sha256(data).hexdigest().encode()]),
        "image/height": ints([height]),
        "image/width": ints([width]),
        "image/object/bbox/xmin": floats([max(x / width, 0) for x, _, _, _ in boxes]),
        "image/object/bbox/ymin": floats([max(y / height, 0) for _, y, _, _ in boxes]),
        "image/object/bbox/xmax": floats([min((x + w) / width, 1) for x, _, w, _ in boxes]),
        "image/object/bbox/ymax": floats([min((y + h) / height, 1) for _, y, _, h in boxes]),
        "image/object/area": floats([w * h for _, _, w, h in boxes]),
        "image/object/is_crowd": ints([one["iscrowd"] for one in objects]),
        "image/object/class/label": ints(classes),
        "image/object/class/text": strings([names[id_] for id_ in classes]),
    }
    return tf.train.Example(features=tf.train.Features(feature=features)).SerializeToString()


def main(folder, output):
    output.mkdir()
    whole, objects = json.loads((folder / "boxes.json").read_text()), defaultdict(list)
    for one in whole["annotations"]:
        objects[one["image_id"]].append(one)
    names = {category["id"]: category["name"].encode() for category in whole["categories"]}
    for fold, (_, rows) in enumerate(KFold(5, shuffle=True, random_state=0).split(whole["images"])):
        with tf.io.TFRecordWriter(str(output / f"{fold}.tfrec")) as writer:
            for image in (whole["images"][row] for row in rows):
                writer.write(example(folder, image, objects[image["id"]], names))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
