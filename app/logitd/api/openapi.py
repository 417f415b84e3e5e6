"""The parts of the OpenAPI document that FastAPI cannot derive, because the routes read request bodies directly."""

import json
import re
from collections.abc import Collection, Iterable
from typing import Annotated, Any

import orjson
from fastapi import FastAPI, Path

from logitd.model import responses, scoring_responses
from logitd.model.effect_responses import EffectResponse
from logitd.options import NameOptions, Options
from logitd.record import ModelWarning

type Schema = dict[str, Any]
type Responses = dict[int | str, Schema]

Reference = Annotated[
    str, Path(alias="model", description="An id, a name for its live version, or name@version.", examples=["study"])
]

# Generated clients depend on these schema names, so they do not follow the names of the classes.
SCHEMA_NAMES = {
    responses.CoefficientEntry.__name__: "Term",
    EffectResponse.__name__: "EffectCurve",
    scoring_responses.EvaluationResponse.__name__: "Evaluation",
    scoring_responses.ExplanationEntry.__name__: "Explanation",
    responses.FeatureEntry.__name__: "FeatureDocument",
    responses.ModelListResponse.__name__: "Listing",
    responses.ModelResponse.__name__: "ModelDocument",
    scoring_responses.PredictionEntry.__name__: "Prediction",
    scoring_responses.PredictResponse.__name__: "Predictions",
    responses.PreviewResponse.__name__: "Preview",
    responses.ProblemDetails.__name__: "ProblemDocument",
    responses.ProtocolErrorResponse.__name__: "ProtocolError",
    ModelWarning.__name__: "Notice",
}
# A class name as a key of the components, as a title, or at the end of a reference.
CLASS_NAME_PATTERN = re.compile(rf'(?<=["/])(?:{"|".join(SCHEMA_NAMES)})(?=")')

EXAMPLE_LABELS = [0, 0, 1, 0, 0, 1, 0, 1, 1, 1, 1, 1]
LABELED_EXAMPLE = {"rows": [{"hours": hours, "passed": passed} for hours, passed in enumerate(EXAMPLE_LABELS, 1)]}
TRAIN_EXAMPLE = {"target": "passed", "name": "study", **LABELED_EXAMPLE}
PREDICT_EXAMPLE = {"model": "study", "rows": [{"hours": 7}]}
INFER_EXAMPLE = {"inputs": [{"name": "hours", "datatype": "FP64", "shape": [1, 1], "data": [7]}]}
PATH_PARAMETER_EXAMPLES = {"model": "study", "version": "1"}

PROBLEM_RESPONSE = {
    "description": "An error.",
    "content": {"application/problem+json": {"schema": {"$ref": "#/components/schemas/ProblemDetails"}}},
}
PROBLEM_RESPONSES: Responses = {"4XX": PROBLEM_RESPONSE, "5XX": PROBLEM_RESPONSE}
PROTOCOL_ERROR_RESPONSES: Responses = {status: {"model": responses.ProtocolErrorResponse} for status in ("4XX", "5XX")}
JOB_RESPONSES: Responses = {202: {"model": responses.ModelResponse, "description": "Poll Location."}}

FILE_SCHEMA = {"type": "string", "format": "binary"}
TABLE_PROPERTIES = {
    "rows": {"type": "array", "items": {}, "description": "Objects, or arrays."},
    "columns": {"type": "array", "items": {"type": "string"}, "description": "Names for the values of arrays."},
    "labels": {"type": "array", "items": {}, "description": "The target values, if the rows do not contain them."},
}
TENSOR_SCHEMA = {
    "type": "object",
    "required": ["name", "datatype", "shape", "data"],
    "properties": {
        "name": {"type": "string"},
        "datatype": {"type": "string"},
        "shape": {"type": "array", "items": {"type": "integer"}},
        "data": {"type": "array", "items": {}},
    },
}
OUTPUT_SCHEMA = {"type": "object", "required": ["name"], "properties": {"name": {"type": "string"}}}
INFER_SCHEMA = {
    "type": "object",
    "required": ["inputs"],
    "properties": {
        "id": {"type": "string"},
        "inputs": {"type": "array", "items": TENSOR_SCHEMA},
        "outputs": {"type": "array", "items": OUTPUT_SCHEMA},
    },
}
JOB_HEADER_DESCRIPTIONS = {
    "Prefer": "respond-async, or wait=N seconds.",
    "Idempotency-Key": "A retry with the same key returns the same model.",
}


def build_openapi_document(app: FastAPI) -> Schema:
    """Return the document that FastAPI generates, with the response classes renamed by SCHEMA_NAMES."""
    text = orjson.dumps(FastAPI.openapi(app)).decode()
    renamed_text = CLASS_NAME_PATTERN.sub(lambda name_match: SCHEMA_NAMES[name_match[0]], text)
    document: Schema = json.loads(renamed_text, object_hook=_replace_const_with_enum)
    return document


def describe_media_types(media_types: Iterable[str]) -> Responses:
    """Describe a successful response whose content has no schema."""
    return {200: {"content": {media_type: {} for media_type in media_types}}}


def describe_query(options_class: type[Options], names: Collection[str] | None = None) -> Schema:
    """Describe the options in `names`, or all options, as query parameters."""
    parameters = []
    for name, schema in _describe_options(options_class).items():
        if names is None or name in names:
            description = schema.pop("description")
            parameters.append({"name": name, "in": "query", "description": description, "schema": schema})
    return {"parameters": parameters}


def describe_table_request(options_class: type[Options], example: Schema) -> Schema:
    option_properties = _describe_options(options_class)
    json_schema: Schema = {"type": "object", "properties": TABLE_PROPERTIES | option_properties}
    form_schema: Schema = {"type": "object", "properties": {"file": FILE_SCHEMA} | option_properties}
    if "source" not in option_properties:  # a source replaces the table
        required_options = [name for name, field in options_class.model_fields.items() if field.is_required()]
        json_schema["required"] = ["rows", *required_options]
        form_schema["required"] = ["file", *required_options]
    content = {
        "application/json": {"schema": json_schema, "example": example},
        "multipart/form-data": {"schema": form_schema},
        "application/octet-stream": {"schema": FILE_SCHEMA},
    }
    description = "A table. Options may also be in the query string, and must be there if the body is the file."
    request_body = {"required": True, "description": description, "content": content}
    return describe_query(options_class) | {"requestBody": request_body}


def describe_job_request(options_class: type[Options], example: Schema) -> Schema:
    header_parameters = [
        {"name": name, "in": "header", "description": description, "schema": {"type": "string"}}
        for name, description in JOB_HEADER_DESCRIPTIONS.items()
    ]
    operation = describe_table_request(options_class, example)
    return operation | {"parameters": header_parameters + operation["parameters"]}


def describe_import_request() -> Schema:
    form_schema = {"type": "object", "properties": {"file": FILE_SCHEMA}, "required": ["file"]}
    content = {"application/json": {"schema": {"type": "object"}}, "multipart/form-data": {"schema": form_schema}}
    return describe_query(NameOptions) | {"requestBody": {"required": True, "content": content}}


def describe_infer_body() -> Schema:
    content = {"application/json": {"schema": INFER_SCHEMA, "example": INFER_EXAMPLE}}
    return {"requestBody": {"required": True, "content": content}}


def describe_path_parameters(path: str) -> Schema:
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}, "example": example}
        for name, example in PATH_PARAMETER_EXAMPLES.items()
        if f"{{{name}}}" in path
    ]
    return {"parameters": parameters}


def _describe_options(options_class: type[Options]) -> Schema:
    """Return the schema of each option, without null, which means the same as an absent option.

    A default is only described. Generated clients would send it in the query, where it conflicts with the body's value.
    """
    properties: Schema = options_class.model_json_schema()["properties"]
    for schema in properties.values():
        schema.pop("title", None)
        default = schema.pop("default", None)
        if default not in (None, []):
            schema["description"] += f" The default is {json.dumps(default)}."
        alternatives = [alternative for alternative in schema.pop("anyOf", []) if alternative != {"type": "null"}]
        if len(alternatives) == 1:
            schema |= alternatives[0]
        elif alternatives:
            schema["anyOf"] = alternatives
    return properties


def _replace_const_with_enum(schema: Schema) -> Schema:
    """Some client generators fail on `const`."""
    if "const" in schema:
        schema["enum"] = [schema.pop("const")]
    return schema
