"""Five folds of boosted trees, one after another."""

import sys

from flights import late_arrivals
from sklearn.model_selection import cross_val_score
from xgboost import XGBClassifier

x, y = late_arrivals(200000)
model = XGBClassifier(n_estimators=int(sys.argv[1]), max_depth=8, learning_rate=0.03)
print("Training")
print("Accuracy", cross_val_score(model, x, y, cv=5).mean())
