"""The statements on the way to a turn's first token. The usual turn takes two: one accepts it, one claims it.

They alone are written as SQL and run straight on asyncpg, since SQLAlchemy's work for each would add up to
a fifth of the wait. Those that take a connection share its transaction.
"""
