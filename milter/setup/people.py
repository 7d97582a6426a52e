"""The system's users who are people: not root, and not daemons."""

import pwd
from pathlib import Path

FIRST_UID = 1000  # as in postfix-delivery.cf
PEOPLE_ONLY = "pipemap:{unix:passwd.byname"  # how the map there starts


def people(with_home: bool) -> list[str]:
    """Postfix looks a name up in lower case, so one with capitals gets no mail, and is left out."""
    users = (user for user in pwd.getpwall() if user.pw_uid >= FIRST_UID)
    users = (user for user in users if user.pw_name == user.pw_name.lower())
    return [user.pw_name for user in users if Path(user.pw_dir).is_dir() == with_home]
