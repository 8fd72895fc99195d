"""The review page. It is static, and needs no server and no network.

slices.py       each scan's slices, stored in review/
page.py         index.html: page.html with page.css, the scripts and the cohort's figures put in
app.js          the page itself, made of list.js, measures.js, ratings.js, slices.js and viewer.js
viewer.js       three planes with labels; it knows nothing of cohorts
"""
