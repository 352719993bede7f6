"""Turn tables of episodes into a dataset's other format: chat messages, which TRL's `SFTTrainer` trains on."""

import json
from collections.abc import Mapping

import pyarrow as pa

from data_builders import wording
from data_builders.episodes import COLUMNS, CONVERSATION, PROMPT_COLUMNS, Episode, as_episodes
from data_builders.messages import Message
from data_builders.publishing.cards import Written, fenced

EPISODES, MESSAGES = "episodes", "messages"
FORMATS = (EPISODES, MESSAGES)

# Metadata is left out, since TRL acts on columns such as `prompt`, `label` and `tools`.
_KEPT = ("id", "task", "condition", "scoring")
_PLAIN = pa.list_(pa.struct({"role": pa.string(), "content": pa.string()}))
_ROWS_AT_ONCE = 500  # as Python objects, which take many times a table's memory


def as_messages(table: pa.Table) -> pa.Table:
    """Return a table of episodes as one of conversations, each of which ends in its query's first answer."""
    said = [name for name in (*COLUMNS, *PROMPT_COLUMNS) if name in table.column_names and name != "choices"]
    has_more = CONVERSATION in table.column_names  # such messages fit no one type, so each is stored as JSON
    kind, conversations, tools = pa.list_(pa.json_()) if has_more else _PLAIN, [], []
    for batch in table.select(said).to_batches(_ROWS_AT_ONCE):
        episodes = as_episodes(batch.to_pylist())
        rows = [[json.dumps(each) if has_more else each for each in _conversation(episode)] for episode in episodes]
        conversations.append(pa.array(rows).cast(kind))
        tools += [json.dumps(episode.tools) if episode.tools else None for episode in episodes]
    table = table.select(_KEPT).append_column(MESSAGES, pa.chunked_array(conversations, kind))
    return table.append_column("tools", pa.array(tools, pa.string())) if has_more else table


def usage(configs: Mapping[str, Written]) -> str:
    """Return a card's section on how to train on the conversations."""
    first = next(iter(configs))
    lines = [
        "from trl import SFTTrainer",
        "",
        f'dataset = load_dataset("REPO_OR_FOLDER", "{first}", split="train")',
        'SFTTrainer("MODEL", train_dataset=dataset).train()',
    ]
    text = fenced("python", "\n".join(lines))
    if "train" not in configs[first].rows:
        text = "The rows are in the form that `SFTTrainer` reads, but there is no split `train`."
    return f"## Training with TRL\n\n{text}"


def _conversation(episode: Episode) -> list[Message]:
    return [{key: each[key] for key in each if key not in wording.OUR_KEYS} for each in wording.conversation(episode)]
