"""Posts a message in the form that Slack's incoming webhooks take."""

import html
import os

from skill_evals.errors import SetupError
from skill_evals.records import encode

VARIABLE = "SKILL_EVALS_WEBHOOK"
SECONDS = 20


def post(text: str) -> bool:
    """False where no webhook is set. Its address is a secret, so no error repeats it."""
    from http.client import HTTPException
    from urllib.error import HTTPError
    from urllib.request import Request, urlopen

    url = os.environ.get(VARIABLE, "").strip()
    if not url:
        return False
    if not url.lower().startswith(("https://", "http://")):
        raise SetupError(f"{VARIABLE} is not a web address")
    # Unescaped, a case called <!channel> would ring everyone.
    body = encode({"text": html.escape(text, quote=False), "mrkdwn": False})
    try:
        urlopen(Request(url, body, {"Content-Type": "application/json"}), timeout=SECONDS).close()
    except HTTPError as error:
        raise SetupError(f"the webhook answered {error.code}") from None
    except (OSError, HTTPException, ValueError):
        raise SetupError(f"the webhook in {VARIABLE} could not be reached") from None
    return True
