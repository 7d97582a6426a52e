"""The milter, for Postfix and Sendmail: protocol 6, without libmilter."""

from milter.servers.milter.connection import MilterConnection

__all__ = ["MilterConnection"]
