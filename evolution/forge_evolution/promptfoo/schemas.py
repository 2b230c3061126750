"""JSON Schemas as promptfoo's validator, Ajv, reads them: draft-07, with a few habits of its own."""

from typing import Any

from forge_evolution.promptfoo.gaps import Untranslatable
from forge_evolution.promptfoo.project import listed

_DRAFT = "http://json-schema.org/draft-07/schema#"
_NESTED = {"additionalItems", "additionalProperties", "allOf", "anyOf", "contains", "else", "if", "items", "not"}
_NESTED |= {"oneOf", "propertyNames", "then"}
_NAMED = {"$defs", "definitions", "dependencies", "patternProperties", "properties"}
_PLAIN = {"$comment", "$id", "$ref", "$schema", "const", "contentEncoding", "contentMediaType", "default", "deprecated"}
_PLAIN |= {"description", "enum", "examples", "exclusiveMaximum", "exclusiveMinimum", "format", "maximum", "maxItems"}
_PLAIN |= {"maxLength", "maxProperties", "minimum", "minItems", "minLength", "minProperties", "multipleOf", "nullable"}
_PLAIN |= {"pattern", "property_ordering", "propertyOrdering", "readOnly", "required", "title", "type", "uniqueItems"}
_PLAIN |= {"writeOnly"}
_FORMATS = ["date", "date-time", "email", "hostname", "ipv4", "ipv6", "json-pointer", "regex", "time", "uri"]
_FORMATS += ["relative-json-pointer", "uri-reference", "uri-template"]
_UUID = "^([uU][rR][nN]:[uU][uU][iI][dD]:)?[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$"


def translate(schema: Any) -> dict[str, Any]:
    if not isinstance(schema, dict):
        raise Untranslatable("schema", "The value is not a JSON Schema.")
    return {"$schema": _DRAFT, **_translate(schema)}


def _translate(schema: Any) -> Any:
    if isinstance(schema, list):
        return [*map(_translate, schema)]
    if not isinstance(schema, dict):
        return schema
    # Forge's validator would skip what it does not know.
    if unknown := schema.keys() - _NESTED - _NAMED - _PLAIN:
        raise Untranslatable("schema", f"The schema's keyword '{min(unknown)}' is not in draft-07.")
    result = dict(schema)
    for key, value in schema.items():
        if key in _NESTED:
            result[key] = _translate(value)
        elif key in _NAMED and isinstance(value, dict):
            result[key] = {name: _translate(item) for name, item in value.items()}
    if result.pop("nullable", None) and "null" not in (types := listed(result.get("type"))):
        result["type"] = [*types, "null"]
    also = []
    if result.get("format") == "uuid":
        del result["format"]
        also.append({"pattern": _UUID})
    elif "format" in result and result["format"] not in _FORMATS:
        raise Untranslatable("schema", f"Forge does not check the format '{result['format']}'.")
    if "$ref" in result:
        # Draft-07 ignores the keywords beside a $ref, and Ajv does not.
        also.append({"$ref": result.pop("$ref")})
    return result | {"allOf": [*listed(result.get("allOf")), *also]} if also else result
