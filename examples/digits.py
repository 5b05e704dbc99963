"""PCANet, the CNN and the DBN on scikit-learn's 8x8 digits."""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from pcanet import CNNClassifier, DBNClassifier, presets

digits = load_digits()
X_train, X_test, y_train, y_test = train_test_split(digits.images, digits.target, random_state=0)
for model in (presets.get("tiny-digits"), CNNClassifier("16C3-2S-64F"), DBNClassifier((100, 100))):
    model.set_params(random_state=0).fit(X_train, y_train)
    print(f"{type(model).__name__}: accuracy {model.score(X_test, y_test):.3f}")
