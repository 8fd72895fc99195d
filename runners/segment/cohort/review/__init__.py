"""The review page. It opens from disk, and `voxwarp review` serves it.

slices.py       each scan's slices, stored in review/
page.py         index.html: page.html with page.css, the scripts and the cohort's figures put in
app.js          the page itself, made of measures.js, ratings.js, slices.js and viewer.js
ratings.js      keeps ratings in the browser, or sends them to the folder
viewer.js       three planes with labels; it knows nothing of cohorts
"""
