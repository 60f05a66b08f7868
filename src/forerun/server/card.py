"""The agent's card."""

from a2a.types import a2a_pb2 as a2a
from google.protobuf.json_format import ParseDict

from forerun.domain.version import __version__

MEDIA_TYPES = ("application/json", "text/plain")
_JOB = '"command": ["python", "train.py"], "cwd": "/jobs/mnist"'
_SKILLS = {
    "predict": ("Forecast a job's run time, CPU, RAM and GPU needs, with ranges.", ""),
    "plan": ("Find the smallest safe allocation that meets a deadline.", ', "deadline": "2h"'),
    "report": (
        "Report a real run, to learn from. It needs the write token.",
        ', "measurement": {"wall_s": 5210, "cpu_cores": 1.9, "ram_bytes": 1210000000}',
    ),
}


def card(url: str) -> a2a.AgentCard:
    skills = [
        {
            "id": name,
            "name": name,
            "description": description,
            "tags": ["resources", "scheduling"],
            "examples": [f'{{"skill": "{name}", {_JOB}{more}}}'],
        }
        for name, (description, more) in _SKILLS.items()
    ]
    fields = {
        "name": "forerun",
        "description": "Know what a job needs before you run it.",
        "version": __version__,
        "supportedInterfaces": [
            {"url": url, "protocolBinding": "JSONRPC", "protocolVersion": version}
            for version in ("1.0", "0.3")
        ],
        "capabilities": {"streaming": True, "pushNotifications": False},
        "securitySchemes": {"token": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}},
        "securityRequirements": [{"schemes": {"token": {}}}],
        "defaultInputModes": list(MEDIA_TYPES),
        "defaultOutputModes": list(MEDIA_TYPES),
        "skills": skills,
    }
    return ParseDict(fields, a2a.AgentCard())
