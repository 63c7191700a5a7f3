"""The reference of a job file's keys, and its JSON Schema."""

import json

from pydantic import BaseModel

from resman.client import yaml_files
from resman.client.job_files import keys
from scripts.docs import markdown


def page() -> str:
    return markdown.document(
        [
            "# Keys of a job file",
            markdown.paragraph(
                "These are the keys of the file that `resman run -f` reads. [Job files](../guides/job-files.md) has "
                "an example. Only `image` or `app` is required. Where a key takes a list of names or paths, a single "
                "one needs no brackets."
            ),
            _table(keys.FileKeys),
            "## Resources",
            _table(keys.Resources),
            "## Steps",
            markdown.paragraph(
                "A step takes the keys above, apart from `steps`, and those below. Its `env`, `secrets`, `labels`, "
                "`params`, `resources`, `require` and `attributes` are joined with the file's, name by name. Its other "
                "keys replace the file's, and a key with the value `null` takes the file's back."
            ),
            _table(keys.StepKeys, only={"name", "needs"}),
            "## Format and limits",
            markdown.paragraph(
                "The file is YAML 1.2 or JSON, in UTF-8 or UTF-16, and holds one document. Keys that begin with `x-` "
                f"are ignored, so they can hold anchors. It may have {yaml_files.MAX_BYTES // 1024**2} MiB, "
                f"{yaml_files.MAX_VALUES:,} keys and values with its aliases expanded, and {yaml_files.MAX_DEPTH} "
                "levels of nesting."
            ),
        ]
    )


def schema() -> str:
    return json.dumps(keys.json_schema(), indent=2) + "\n"


def _table(model: type[BaseModel], only: set[str] | None = None) -> str:
    fields = [(name, each) for name, each in model.model_fields.items() if only is None or name in only]
    return markdown.table(("Key", "Meaning"), [(f"`{name}`", each.description or "") for name, each in fields])
