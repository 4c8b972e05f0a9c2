"""A request that gets an error, worded for the person who sent it."""

import json
from collections.abc import Mapping
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from noemata.support.jsonfile import did_you_mean, field_path

Model = TypeVar("Model", bound=BaseModel)


class RequestError(Exception):
    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers or {}


def parsed(model: type[Model], given: object) -> Model:
    try:
        # JSON can spell half a surrogate pair, and a URL any bytes. Nothing further on could carry them.
        json.dumps(given, ensure_ascii=False).encode()
        return model.model_validate(given)
    except UnicodeEncodeError:
        raise RequestError(400, "The request holds something that is not Unicode text.") from None
    except ValidationError as error:
        # Pydantic's own text quotes the input, which may be a password.
        detail = error.errors()[0]
        message = detail["msg"].removeprefix("Value error, ")
        if detail["type"] == "model_type":
            message = "send a JSON object"
        elif detail["type"] == "extra_forbidden":
            known = [field.alias or name for name, field in model.model_fields.items()]
            message = "unknown key" + did_you_mean(str(detail["loc"][-1]), known)
        raise RequestError(400, ": ".join(filter(None, (field_path(detail["loc"]), message)))) from None
