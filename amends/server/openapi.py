"""The OpenAPI schema. It is built on first use, so that the server starts quickly."""

import inspect
import json
import re
from typing import Any

from fastapi import APIRouter, FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import TypeAdapter

from amends.app.queries import selection_params
from amends.app.use_case_calls import UseCase
from amends.app.use_cases import USE_CASES
from amends.domain.events.schema import event_schema
from amends.server.answers import ERRORS

Schema = dict[str, Any]

_REFERENCE = "#/components/schemas/{model}"
_EVENT = {"$ref": _REFERENCE.format(model="Event")}
_BYTES = {"schema": {"type": "string", "format": "binary"}}
_BODIES = {
    "/v1/events": {
        "application/json": {"schema": {"anyOf": [_EVENT, {"type": "array", "items": _EVENT}]}},
        "application/x-ndjson": _BYTES,
    },
    "/v1/holds": {"application/json": {"schema": _EVENT}},
    "/v1/traces": {
        "application/json": {"schema": {"type": "object"}},
        "application/x-protobuf": _BYTES,
    },
    "/v1/imports": {"application/octet-stream": _BYTES},
}
_CALL_DESCRIPTION = "The same as `{method} {path}`, with all arguments in the body, not the URL."


def build_schema(api: FastAPI) -> Schema:
    models = _event_models()
    generated = APIRouter(responses=ERRORS)
    for use_case in USE_CASES.values():
        request = use_case.request_model.model_json_schema(ref_template=_REFERENCE)
        models |= request.pop("$defs", {})
        summary = inspect.getdoc(use_case.run) or ""
        _add_route(generated, use_case, use_case.method, use_case.path, request, summary)
        if use_case.call_path != use_case.path:
            summary = _CALL_DESCRIPTION.format(method=use_case.method, path=use_case.path)
            _add_route(generated, use_case, "POST", use_case.call_path, request, summary)

    schema = get_openapi(
        title=api.title,
        version=api.version,
        description=api.description,
        routes=[*api.routes, *generated.routes],
    )
    models |= schema["components"]["schemas"]
    schema["components"]["schemas"] = dict(sorted(models.items()))
    for path, content in _BODIES.items():
        schema["paths"][path]["post"]["requestBody"] = {"required": True, "content": content}
    return schema


def _add_route(
    router: APIRouter, use_case: UseCase, method: str, path: str, request: Schema, description: str
) -> None:
    fields, required = dict(request["properties"]), request.get("required", [])
    in_path = re.findall(r"{(\w+)}", path)
    extra: Schema = {
        "parameters": [_parameter(name, fields.pop(name), "path", True) for name in in_path],
        "security": [{"HTTPBearer": []}],
    }
    if method == "POST":
        required_in_body = [name for name in required if name in fields]
        body = {**request, "properties": fields, "required": required_in_body}
        extra["requestBody"] = {
            "required": bool(required_in_body),
            "content": {"application/json": {"schema": body}},
        }
    else:
        if fields.pop("selection", None):
            fields |= _filter_schemas()
        extra["parameters"] += [_parameter(n, f, "query", n in required) for n, f in fields.items()]
    is_duplicate = path != use_case.path
    tenants = ", and is not restricted to tenants" * use_case.is_for_all_tenants
    router.add_api_route(
        path,
        lambda: None,
        methods=[method],
        response_model=use_case.answer_type,
        operation_id=f"call-{use_case.name}" if is_duplicate else use_case.name,
        summary=use_case.name.replace("-", " ").capitalize(),
        description=f"{description}\n\nIt needs a token that may {use_case.right}{tenants}.",
        tags=[path.split("/")[2]],
        openapi_extra=extra,
    )


def _filter_schemas() -> Schema:
    return {
        name: TypeAdapter(kind).json_schema()
        | ({"description": description} if description else {})
        for name, (kind, description) in selection_params.PARAMETERS.items()
    }


def _parameter(name: str, schema: Schema, location: str, required: bool) -> Schema:
    return {"name": name, "in": location, "required": required, "schema": schema}


def _event_models() -> Schema:
    """Return the event schema and its definitions as OpenAPI components."""
    prefix = _REFERENCE.format(model="Event.")
    event = json.loads(json.dumps(event_schema()).replace("#/$defs/", prefix))
    event.pop("$schema", None)
    return {f"Event.{name}": model for name, model in event.pop("$defs").items()} | {"Event": event}
