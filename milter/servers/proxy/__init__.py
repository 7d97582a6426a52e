"""The transparent SMTP and LMTP proxy. A client hears `250` only after the next hop has said it."""

from milter.servers.proxy.dialogue import LmtpProxy as lmtp_proxy
from milter.servers.proxy.dialogue import SmtpProxy as smtp_proxy

__all__ = ["lmtp_proxy", "smtp_proxy"]
