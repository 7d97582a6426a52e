"""SpamAssassin's spamd protocol, for spamc, Exim and mail clients."""

from milter.servers.spamd.connection import SpamdConnection

__all__ = ["SpamdConnection"]
