MAIL_FILTER(`nbmilter', `S=inet:8894@127.0.0.1, F=T')dnl
DAEMON_OPTIONS(`Name=MTA, Port=smtp, InputMailFilters=nbmilter')dnl
