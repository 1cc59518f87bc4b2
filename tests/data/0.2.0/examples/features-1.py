import pandas as pd
from edgesim.predictors.learning.offline import popularity_matrix
from edgesim.predictors.learning.svdfeature import SVDFeature

entries = pd.DataFrame({"user": [1, 1, 2, 2], "item": list("abac"), "popularity": [5, 1, 4, None]})
films = pd.DataFrame({"item": list("abc"), "genre": ["war", "song", "song"]})
matrix = popularity_matrix(entries, items=films)
estimates = SVDFeature().fit(matrix, loss="rating").predict(matrix)
assert estimates[3] < estimates[2]
