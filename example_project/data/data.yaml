val: images
names: [drone, bird, plane]
