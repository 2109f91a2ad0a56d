"""Writes docs/job.schema.json from the SDK's model of a job."""

import json
from pathlib import Path

import gpuyard

PAGE = Path(__file__).parents[1] / "docs/job.schema.json"

if __name__ == "__main__":
    schema = gpuyard.job_schema()
    keys = [f"    {json.dumps(key)}: {json.dumps(value)}" for key, value in schema.pop("properties").items()]
    head = "".join(f"  {json.dumps(key)}: {json.dumps(value)},\n" for key, value in schema.items())
    PAGE.write_text("{\n" + head + '  "properties": {\n' + ",\n".join(keys) + "\n  }\n}\n")
