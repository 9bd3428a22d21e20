"""Admission: which jobs must run or stay because of a quota, a fair share, a priority or a long wait.

It serves waiting jobs one at a time, in order of their claim. Its result is one level of the ranking, some caps and
some reservations. The search then chooses plans and nodes, and gives out what is left.
"""
