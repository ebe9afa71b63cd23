def problem(response, status, code):
    """Asserts that the answer is that RFC 9457 problem, and returns its detail."""
    assert response.status_code == status, f"{response.request.url}: {response.text}"
    assert response.headers["content-type"] == "application/problem+json"
    body = response.json()
    assert (body["type"], body["status"]) == (f"urn:caretaker:problem:{code}", status), body
    assert body["title"] and body["detail"]
    return body["detail"]
