"""A valid example of any rule, so that tests over all rules need no table of them."""


def example_of(model, text=None):
    """Its required fields, and those that give a value with `Field(examples=[...])`."""
    schema = model.model_json_schema()

    def value(shape, name):
        match shape:
            case {"examples": [example, *_]} | {"const": example} | {"enum": [example, *_]}:
                return example
            case {"$ref": reference}:
                return value(schema["$defs"][reference.rpartition("/")[2]], name)
            case {"anyOf": [first, *_]}:
                return value(first, name)
            case {"type": "object"}:
                return {
                    key: value(field, key)
                    for key, field in shape["properties"].items()
                    if key in shape.get("required", []) or "examples" in field
                }
            case {"type": "array"}:
                return [value(shape["items"], name)]
            case {"type": "string"}:  # a valid kind, label key and selector, and another for each field
                return "a" if name == "namespaces" else text or f"{name.lower()}.example.com"
            case {"type": "boolean"}:
                return True
        return 60

    return value(schema, "")
