import httpx

_MAX_REDIRECTS = 10


def open_following(
    http: httpx.Client, request: httpx.Request, auth: httpx.Auth | None = None
) -> httpx.Response:
    """The unread answer at the end of any redirects. httpx's own following reads each one's body whole."""
    answer = http.send(request, auth=auth, stream=True)
    for _ in range(_MAX_REDIRECTS if request.method in ("GET", "HEAD") else 0):
        if answer.next_request:
            answer.close()
            answer = http.send(answer.next_request, stream=True)
    return answer
