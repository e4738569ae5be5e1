"""What results decide, as kinds and values, so that tests need not match sentences."""


def loads(results, *goal):
    return list(results.report(*goal).answers.all_loads.values())


def notes(results, *goal):
    """Map each kind of note, at any load, to the first such note."""
    found = [note for load in loads(results, *goal) for note in (*load.doubts, *load.cautions)]
    return {note.kind: note for note in reversed(found)}


def reasons(results, *goal):
    return [load.verdict.reason for load in loads(results, *goal)]


def disqualified(results, *goal):
    """Map each draft length that cannot win to why."""
    return {c.draft_length: why for load in loads(results, *goal) for c, why in load.verdict.disqualified.items()}


def lengths_in(note):
    return [each.draft_length for each in note.choices or note.values["jobs"]]
