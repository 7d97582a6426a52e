"""The system's users who are people: not root, and not daemons."""

import pwd
from pathlib import Path

FIRST_UID = 1000  # as in postfix-delivery.cf


def people(with_home: bool) -> list[str]:
    users = (user for user in pwd.getpwall() if user.pw_uid >= FIRST_UID)
    return [user.pw_name for user in users if Path(user.pw_dir).is_dir() == with_home]
