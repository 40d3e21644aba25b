"""Writes a split's examples straight into its TFDS shards.

TFDS's own writer keeps up to 1 GiB of examples in memory in order to shuffle them. Our builders shuffle the
files before reading them, so one example at a time is enough.
"""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import tensorflow_datasets as tfds
from tensorflow_datasets.core import example_serializer, writer
from tensorflow_datasets.core.utils import shard_utils, tqdm


def write_split(
    info: tfds.core.DatasetInfo,
    template: tfds.core.ShardedFileTemplate,
    examples: Iterator[Mapping[str, Any]],
    count: int,
    rough_bytes: int,
    config: tfds.download.DownloadConfig,
) -> tfds.core.SplitInfo:
    """Writes `count` examples, or as many as `config` allows. `rough_bytes` decides the number of shards."""
    limit = config.max_examples_per_split
    if limit is not None and limit < count:
        count, rough_bytes = limit, rough_bytes * limit // count
    shards = min(config.get_shard_config().get_number_shards(rough_bytes, count), count)
    lengths = [end - start for start, end in itertools.pairwise([0, *shard_utils.get_shard_boundaries(count, shards)])]
    serializer = example_serializer.ExampleSerializer(info.features.get_serialized_info())
    sizes = []

    with tqdm(
        total=count, desc=f"Preparing {info.name} {template.split}", unit=" examples", leave=False, delay=1
    ) as bar:

        def records(length: int) -> Iterator[tuple[int, bytes]]:
            for example in itertools.islice(examples, length):
                record = serializer.serialize_example(info.features.encode_example(example))
                sizes.append(len(record))
                bar.update()
                yield example["index"], record

        for shard, length in enumerate(lengths):
            path = template.sharded_filepath(shard_index=shard, num_shards=shards)
            writer.ExampleWriter(info.file_format).write(path, records(length))
    return tfds.core.SplitInfo(template.split, lengths, sum(sizes), filename_template=template)
