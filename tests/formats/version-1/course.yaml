version: 1
title: Drivers
timezone: Europe/Berlin
secret: 5d0c6f0e8a3b4b1c9e7a2f41d6b8c390
seeds: 2
attempt: best
group_size: 2
late: {percent_per_day: 10, max_days: 3, grace_minutes: 15}
labs:
  05-transmit: {weight: 2, release: 2027-03-08, due: 2027-03-19 18:00, column: Lab 5, language: c}
extensions:
  - {student: 1234567, lab: 05-transmit, due: 2027-03-26}
overrides:
  - {student: 7654321, lab: 05-transmit, score: excused, reason: joined late}
handins:
  - {path: old.zip, ignore: yes}
