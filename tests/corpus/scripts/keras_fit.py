import keras
import numpy
from work import work

model = keras.Sequential([keras.Input((100,)), keras.layers.Dense(100), keras.layers.Dense(1)])
model.summary()
model.compile("sgd", "mse")
inputs = numpy.random.rand(1000, 100).astype("float32")
model.evaluate(inputs, inputs[:, 0])
slow = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: work(0.15))
model.fit(inputs, inputs[:, 0], epochs=6, validation_split=0.1, callbacks=[slow])
model.predict(inputs)
