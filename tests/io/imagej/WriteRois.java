import ij.IJ;
import ij.ImagePlus;
import ij.gui.*;
import ij.io.RoiDecoder;
import ij.io.RoiEncoder;
import ij.process.ByteProcessor;

/**
 * Writes the ROIs in this folder, and for each one the pixels that ImageJ fills once it has read it
 * back. They were made with ImageJ 1.53t: java -Djava.awt.headless=true -cp ij.jar WriteRois.java
 */
public class WriteRois {
    static void save(Roi roi, String name) throws Exception {
        roi.setName(name);
        RoiEncoder.save(roi, name + ".roi");
        ByteProcessor mask = new ByteProcessor(200, 200);
        for (java.awt.Point point : RoiDecoder.open(name + ".roi").getContainedPoints())
            mask.putPixel(point.x, point.y, 255);
        javax.imageio.ImageIO.write(mask.getBufferedImage(), "png", new java.io.File(name + ".png"));
    }

    static Roi spline(int type, float width) {
        float[] x = {30, 90, 170, 150, 100, 45}, y = {60, 20, 50, 170, 110, 160};
        PolygonRoi roi = new PolygonRoi(x, y, type);
        roi.setStrokeWidth(width);
        roi.fitSpline();
        return roi;
    }

    public static void main(String[] arguments) throws Exception {
        save(spline(Roi.POLYGON, 0), "spline");
        save(spline(Roi.POLYLINE, 9), "wide-spline");
        save(new EllipseRoi(30, 40, 170, 150, 0.4), "ellipse");
        save(new RotatedRectRoi(40, 50, 160, 130, 50), "rotated");
        ShapeRoi round = new ShapeRoi(new Roi(20, 20, 110, 90, 70));
        round = round.or(new ShapeRoi(new Roi(140, 140, 40, 40)));
        save(round.not(new ShapeRoi(new OvalRoi(50, 40, 40, 30))), "composite");

        // Three points of two counters, on 2 channels, 3 slices and 4 frames.
        ImagePlus stack = IJ.createImage("stack", "8-bit grayscale-mode", 200, 200, 2, 3, 4);
        PointRoi points = new PointRoi();
        int[][] clicks = {{0, 1, 1, 1}, {1, 2, 3, 2}, {0, 2, 2, 4}};
        for (int n = 0; n < clicks.length; n++) {
            points.setCounter(clicks[n][0]);
            stack.setPositionWithoutUpdate(clicks[n][1], clicks[n][2], clicks[n][3]);
            points.addPoint(stack, 10 + 20 * n, 50);
        }
        points.setName("cells");
        RoiEncoder.save(points, "counters.roi");
    }
}
