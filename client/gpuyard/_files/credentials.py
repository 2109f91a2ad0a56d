"""Knowing a file of keys or passwords, by its name or by how it starts."""

import re

LARGEST_CREDENTIAL = 64 * 1024

_NAMES = re.compile(
    r"""(^|/)(
        \.env([._-][^/]*)? | [^/]*\.env | \.envrc | [._]netrc | \.pgpass | \.pypirc | \.git-credentials
        | \.s3cfg | \.boto | \.passwd-s3fs | \.vault-token | \.my\.cnf | \.databrickscfg | \.modal\.toml
        | rclone\.conf | kaggle\.json | kubeconfig | client_secrets?(_[^/]*)?\.json
        | id_(rsa|dsa|ecdsa|ed25519)(_sk)? | [^/]*\.(p12|pfx|ppk|kdbx|password|tfstate|tfstate\.backup)
        | ([^/]*\.)?keystore\.json | [^/]*\.gateway\.pem | \.(bash|zsh|python|psql|mysql)_history
        | \.(docker/config\.json|kube/config|dvc/config\.local|streamlit/secrets\.toml)
        | \.?huggingface/(token|stored_tokens) | \.config/gh/hosts\.yml
        | \.(envs?|ssh|gnupg|aws|azure|config/gcloud)/.*
    )\Z""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
_MADE_TO_SHARE = re.compile(
    r"(\.pub|(^|[/._-])(example|sample|template|dist)(\.env)?)\Z|(^|/)known_hosts\Z", re.IGNORECASE
)
# Each is anchored, so that a program or a page that only speaks of keys is not taken for one.
_CONTENTS = re.compile(
    rb"""\A(\xef\xbb\xbf)?\s*+(
        ((-----BEGIN\ |Bag\ Attributes).*\n)? -----BEGIN\ [A-Z\ ]*PRIVATE\ KEY[A-Z\ ]*-----\r?\n
        | PuTTY-User-Key-File-
        | (hf_|ghp_|github_pat_|sk-)[\w-]{30,}\s*\Z
        | (User\ name,)?(Password,)?Access\ key\ ID,Secret\ access\ key
        | \{ (?=.*"private_key":\s*"-----BEGIN)
        | \{ (?=.*"type":\s*"authorized_user") (?=.*"refresh_token")
        | \{ (?=.*"ciphertext") (?=.*"kdfparams")
        | (\#[^\n]*\s+)*+ \[[\w\ .-]+\]\r?\n .*
          ^[\ \t]*(aws_secret_access_key\ *= | url\ *=\ *https?://[^/\s:]+:[^/\s]+@ | extraheader\ *=)
        | apiVersion:\ v1 .*^\ +client-key-data:
    )""",
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
# Our configs and market files, whose `rpc` may hold an API key.
_OUR_SETTINGS = (
    re.compile(rb"""^rpc *=\s*+\[?\s*+["'](http|ws)""", re.MULTILINE),
    re.compile(rb"""^scheduler *= *["']0x[0-9a-fA-F]{40}""", re.MULTILINE),
)


def is_credential(path: str, content: bytes) -> bool:
    """`path` starts with the name of the folder that is sent. `content` is empty for a large file."""
    if _CONTENTS.match(content) or (
        path.endswith(".toml") and all(pattern.search(content) for pattern in _OUR_SETTINGS)
    ):
        return True
    if path.endswith("/.npmrc"):
        return b"_auth" in content or b"_password" in content
    return bool(_NAMES.search(path)) and not _MADE_TO_SHARE.search(path)
