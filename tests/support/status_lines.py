def parse_lines(text):
    """Reads `kind key=value … -- reason`, one record a line."""
    records = []
    for line in text.splitlines():
        head, _, reason = line.partition(" -- ")
        kind, *pairs = head.split(" ")
        fields = {
            key: None if value == "-" else value for key, value in (pair.split("=", 1) for pair in pairs)
        }
        records.append({"kind": kind, **fields, "reason": reason or None})
    return records
