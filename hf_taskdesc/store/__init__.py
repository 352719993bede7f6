"""Keep what a result rests on in its folder. `data_builders.store` has the folder and its record."""
