"""Signs in as a browser would, and prints the access token: `python sign_in.py ada@acme`."""

import base64
import hashlib
import secrets
import sys

import httpx

CLIENT = {"client_id": "tasks", "redirect_uri": "http://127.0.0.1/signed-in"}

verifier = secrets.token_urlsafe(32)
challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).rstrip(b"=").decode()
request = {"response_type": "code", "scope": "openid tasks", "code_challenge_method": "S256"}

with httpx.Client(base_url="http://127.0.0.1:9100", trust_env=False) as browser:
    page = browser.get("/auth", params=CLIENT | request | {"code_challenge": challenge})
    for form in ({"prompt": "login", "login": sys.argv[1], "password": "any"}, {"prompt": "consent"}):
        submitted = browser.post(page.headers["location"], data=form)
        page = browser.get(submitted.headers["location"])
    code = httpx.URL(page.headers["location"]).params["code"]
    grant = {"grant_type": "authorization_code", "code": code, "code_verifier": verifier}
    print(browser.post("/token", data=CLIENT | grant).raise_for_status().json()["access_token"])
