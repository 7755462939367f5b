"""The parts of `Translator`: context, sentences on their way through the model, and scores."""
