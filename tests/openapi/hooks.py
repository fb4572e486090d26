"""Gives most requests a session and a message that exist, so that they get past the 404."""

import os
import zlib

import requests
import schemathesis

URL = os.environ["TIDECODE_URL"]
http = requests.Session()
http.headers["Authorization"] = "Bearer " + os.environ["TIDECODE_AUTH_TOKEN"]
sessions = {}


def session_for(operation):
    """Each operation has its own, since one may delete or break what another needs."""
    if operation not in sessions or not http.get(f"{URL}/session/{sessions[operation]}").ok:
        sessions[operation] = http.post(f"{URL}/session").json()["id"]
        prompt = {"messageID": "msg_1", "parts": [{"type": "text", "text": "Hello"}]}
        http.post(f"{URL}/session/{sessions[operation]}/message", json=prompt)
    return sessions[operation]


@schemathesis.hook
def before_call(context, case, **kwargs):
    parameters = case.path_parameters or {}
    keeps_its_own = zlib.crc32(ascii(parameters).encode()) % 5 == 0
    if "id" in parameters and not keeps_its_own:
        parameters["id"] = session_for(case.operation.label)
        if "messageID" in parameters:
            parameters["messageID"] = "msg_1"
