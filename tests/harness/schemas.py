import json

from jsonschema import Draft202012Validator

from harness.util import ROOT

JOB = json.loads((ROOT / "schemas/job.json").read_text())
RESULT = json.loads((ROOT / "schemas/result.json").read_text())
ERROR_CODES = RESULT["$defs"]["result"]["properties"]["error"]["properties"]["code"]["examples"]

job_validator = Draft202012Validator(JOB)
_result_validator = Draft202012Validator(RESULT)


def check_result(record):
    """The schema lets later versions add fields and codes. This version may have only its own."""
    _result_validator.validate(record)
    known = RESULT["properties"].keys() | RESULT["$defs"][record["kind"]]["properties"].keys()
    assert not record.keys() - known, f"not in the schema: {record.keys() - known}"
    assert "error" not in record or record["error"]["code"] in ERROR_CODES
