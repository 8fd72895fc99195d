"""Both runners in a browser: a few HTTP routes on loopback, and a page that uses them.

server.py                       how the studio starts and ends
routes.py, live.py, takes.py    the HTTP routes, and the sockets of the webcam and the microphone
loopback.py, guard.py           the port, who may ask, and how much they may send
failures.py                     the status and the line that each failure gets
animation.py, segmentation.py   from requests to calls of `Animator` and `Segmenter`
jobs.py, reports.py             work in progress
results.py, files.py            finished jobs on disk, and the ids of their files and of uploads
page/                           plain HTML, CSS and JavaScript
"""
