"""The forms in which programs keep mail on disk. `milter.training.files` reads them all."""
